"""Files that add parameters to the runs beside them, and are no run themselves."""

import re
from typing import Any

from tracker.errors import BadFileError
from tracker.readers.logs.documents import is_json_with, yaml_document
from tracker.readers.logs.values import flattened, length, parameter
from tracker.readers.reading import Reader, Reading
from tracker.readers.source import SourceFile
from tracker.records import Facts

LIGHTNING = re.compile(r"hparams\.ya?ml\b", re.I)
DLIO = re.compile(r"^workload:\s*\n(?:\s.*\n)*? +(?:workflow|dataset|reader):", re.M)
HYDRA_FOLDERS = ("configs", ".hydra")


def _format(source: SourceFile) -> str | None:
    if LIGHTNING.match(source.path.name):
        return "hparams"
    if source.path.name.startswith("config.y") and DLIO.search(source.head_text):
        return "dlio-config"
    if source.path.name.startswith("scaling") and is_json_with(source, "scaling_factor"):
        return "mlperf-scaling"
    return None


def recognises(source: SourceFile) -> bool:
    return _format(source) is not None


def read(source: SourceFile) -> list[Reading]:
    reading = Reading("context", format=_format(source))
    settings: Any
    if reading.format == "mlperf-scaling":
        settings = {"scaling_factor": _scaling_factor(source.json())}
    else:
        settings = yaml_document(source) or {}
    if reading.format == "dlio-config":
        settings, reading.job = settings.get("workload"), "dlio"
        reading.levels_up = 1 if source.path.parent.name in HYDRA_FOLDERS else 0
    if not isinstance(settings, dict):
        raise BadFileError("It does not hold `name: value` lines. Mend it or remove it.")
    reading.facts = Facts(params={name: parameter(v) for name, v in flattened(settings, "_")})
    return [reading]


def _scaling_factor(document: dict[str, Any]) -> float:
    if factor := length(document.get("scaling_factor")):
        return factor
    raise BadFileError("Its scaling_factor is not a positive number. Mend it or remove the file.")


READER = Reader("run-settings", recognises, read)
