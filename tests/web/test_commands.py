import socket
import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import psutil


def test_ui_listens_on_loopback_only(study):
    command = [
        sys.executable,
        "-m",
        "tracker",
        "ui",
        "--port",
        "0",
        "--warehouse",
        study.store.root,
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            port = urlsplit(server.stdout.readline().strip()).port
            sockets = psutil.Process(server.pid).net_connections()
            assert [s.laddr for s in sockets if s.status == "LISTEN"] == [("127.0.0.1", port)]
            connection = HTTPConnection("127.0.0.1", port)
            connection.request("GET", "/experiments")
            assert b"tuning" in connection.getresponse().read()
            connection.close()
        finally:
            server.terminate()


def test_a_port_in_use_is_explained(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = cli("ui", "--port", taken.getsockname()[1])
    assert result.exit_code == 1
    assert "it is in use. Give another with --port" in result.stderr


def test_a_report_of_an_empty_warehouse_says_how_to_fill_it(cli, tmp_path):
    assert cli("report", "--output", tmp_path / "new/report.html").exit_code == 0
    assert "tracker ingest PATH" in (tmp_path / "new/report.html").read_text()


def test_a_wrong_name_leaves_the_last_report(cli, tmp_path):
    (output := tmp_path / "report.html").write_text("the last one")
    result = cli("report", "absent", "--output", output)
    assert (result.exit_code, output.read_text()) == (1, "the last one")
    assert "No experiment or run is called 'absent'" in result.stderr


def test_a_report_of_many_runs_stays_small(study, tmp_path):
    report = study.warehouse.report("tuning", output=tmp_path / "report.html")
    assert "try-60" in report.read_text()
    assert report.stat().st_size < 6 * 2**20


def test_another_host_requires_a_token(cli):
    result = cli("ui", "--host", "127.0.0.2", "--port", "0")
    assert result.exit_code == 2
    assert "Add --token" in result.stderr


def test_with_a_token_only_its_holders_are_answered(store):
    command = [sys.executable, "-m", "tracker", "--warehouse", store.root, "ui"]
    options = ["--token", "--host", "127.0.0.2", "--port", "0"]
    with subprocess.Popen([*command, *options], stdout=subprocess.PIPE, text=True) as server:
        try:
            url = urlsplit(server.stdout.readline().strip())
            token = url.query.removeprefix("token=")

            def status(path, **headers):
                with closing(HTTPConnection(url.netloc)) as connection:
                    connection.request("GET", path, headers=headers)
                    return connection.getresponse().status

            assert (url.hostname, len(token)) == ("127.0.0.2", 32)
            refused = ["/", "/?token=wr%C3%B6ng", "/snapshot", "/sql.csv?q=from+runs"]
            assert list(map(status, refused)) == [401] * 4
            assert status(f"/?token={token}") == 303
            assert status("/", Authorization=f"Bearer {token}") == 200
        finally:
            server.terminate()
