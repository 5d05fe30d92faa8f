// Draws each figure that the page holds as JSON. A timeline fetches more detail when zoomed.
"use strict";

const AXIS = {
  automargin: true,
  zeroline: false,
  gridcolor: "#eceef2",
  ticks: "outside",
  ticklen: 5,
  tickcolor: "rgba(0, 0, 0, 0)",
  exponentformat: "e",
  minexponent: 5,
  separatethousands: true,
  title: { standoff: 8, font: { size: 12 } },
};
const TEMPLATE = {
  layout: {
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: "#49515e" },
    margin: { t: 10, r: 24, b: 28, l: 44 },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "normal", maxheight: 0.25 },
    hoverlabel: { bgcolor: "white", bordercolor: "#c6ccd5", font: { color: "#1d2430" }, namelength: -1 },
    hovermode: "closest",
    modebar: { bgcolor: "rgba(255, 255, 255, 0.8)", color: "#9aa3af", activecolor: "#0072b2" },
    xaxis: AXIS,
    yaxis: AXIS,
  },
};
// The buttons are listed, so that none that sends a chart to a service can appear.
const CONFIG = {
  responsive: true,
  displaylogo: false,
  showTips: false,
  doubleClick: "reset",
  modeBarButtons: [["zoom2d", "pan2d", "zoomIn2d", "zoomOut2d", "toImage"]],
};

function draw(element, figure) {
  const config = { ...CONFIG, doubleClick: element.dataset.source ? false : CONFIG.doubleClick };
  return Plotly.react(element, figure.data, { ...figure.layout, template: TEMPLATE }, config);
}

function fetchOnZoom(element, wholeFigure) {
  let latest = new AbortController();

  function supersede() {
    latest.abort();
    latest = new AbortController();
    return latest.signal;
  }

  element.on("plotly_doubleclick", () => {
    supersede();
    draw(element, wholeFigure());
  });
  element.on("plotly_relayout", async (change) => {
    if (!Object.keys(change).some((key) => key.startsWith("xaxis.range"))) return;
    const { xaxis, meta, dragmode = "zoom" } = element.layout;
    const [from, to] = xaxis.range.map((x) => Math.round(x * meta.unit_ns));
    const signal = supersede();
    element.ariaBusy = "true";
    try {
      const response = await fetch(`${element.dataset.source}&from=${from}&to=${to}`, { signal });
      if (!response.ok) throw new Error(response.statusText);
      const { data, layout } = await response.json();
      await draw(element, { data, layout: { ...layout, dragmode } });
    } catch (error) {
      if (signal.aborted) return;
      const caption = element.parentElement.querySelector("figcaption");
      caption.textContent = `No more detail could be fetched (${error.message}). Reload the page.`;
    } finally {
      element.ariaBusy = "false";
    }
  });
}

function followLinks(element) {
  element.on("plotly_click", ({ points }) => {
    if (points[0].customdata && location.protocol === "http:") location.assign(points[0].customdata);
  });
}

async function drawAll() {
  for (const element of document.querySelectorAll(".chart")) {
    // Plotly writes into what it is given, so each use parses afresh.
    const figure = () => JSON.parse(element.nextElementSibling.textContent);
    await draw(element, figure());
    followLinks(element);
    if (element.dataset.source) fetchOnZoom(element, figure);
    // Lets the browser paint and scroll between charts.
    await new Promise((resolve) => setTimeout(resolve));
  }
  document.body.dataset.drawn = "";
}

drawAll();
