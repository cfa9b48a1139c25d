"""The settings of an experiment, from a TOML file, the command line or Python."""

import tomllib
from collections.abc import Collection
from difflib import get_close_matches
from itertools import product
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from fedspec.simulation.defences import DEFENCES
from fedspec.simulation.errors import BadExperiment, known_name

MAX_RUNS = 100_000

DATASET_DEFAULTS: dict[str, dict[str, Any]] = {
    "digits": {"labels": (1, 7), "local_epochs": 2, "batch_size": 16},
    "fashion-mnist": {"labels": (5, 7)},
}


def _as_list(value: Any) -> Any:
    if isinstance(value, str):
        return [part.strip() for part in value.split(",")]
    return value if isinstance(value, list | tuple) else [value]


def _from_percent(value: Any) -> Any:
    return float(value[:-1]) / 100 if isinstance(value, str) and value.endswith("%") else value


def _one_of(kind: str, known: Collection[str]) -> AfterValidator:
    return AfterValidator(lambda name: known_name(kind, name, known))


Share = Annotated[float, Field(ge=0, le=1), BeforeValidator(_from_percent)]
Natural = Annotated[int, Field(ge=0)]
LISTED = BeforeValidator(_as_list)
SOME = Field(min_length=1)


class Variant(NamedTuple):
    """One run of a sweep."""

    method: str
    attack: str
    malicious: float
    defence: str
    seed: int


class Experiment(BaseModel):
    """Lists multiply into a sweep. docs/running.md describes each setting."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    dataset: Annotated[str, _one_of("dataset", DATASET_DEFAULTS)] = "digits"
    data_dir: Annotated[Path, AfterValidator(Path.expanduser)] | None = None
    model: Annotated[str, _one_of("model", ["mlp", "cnn"])] = "mlp"
    method: Annotated[list[Annotated[str, _one_of("method", ["fedavg"])]], SOME, LISTED] = [
        "fedavg"
    ]
    defence: Annotated[list[Annotated[str, _one_of("defence", DEFENCES)]], SOME, LISTED] = [
        "mean",
        "fedlad",
        "median",
        "krum",
    ]
    attack: Annotated[list[Annotated[str, _one_of("attack", ["label-swap"])]], SOME, LISTED] = [
        "label-swap"
    ]
    labels: Annotated[tuple[Natural, Natural], LISTED] = (0, 1)
    malicious: Annotated[list[Share], SOME, LISTED] = [0.0, 0.3, 0.8]
    seed: Annotated[list[Natural], SOME, LISTED] = [1]
    clients: int = Field(10, ge=1, le=10_000)
    f: Natural | None = None
    rounds: int = Field(20, ge=1, le=1_000_000)
    train_size: int | None = Field(None, ge=1)
    trusted_size: Natural = 100
    validation_size: Natural = 0
    alpha: float = Field(0.5, gt=0, le=1e9)
    local_epochs: int = Field(1, ge=1, le=10_000)
    batch_size: int = Field(64, ge=2)
    learning_rate: float = Field(0.02, gt=0, le=1e9)
    momentum: float = Field(0.9, ge=0, lt=1)

    @model_validator(mode="before")
    @classmethod
    def _with_dataset_defaults(cls, given: dict[str, Any]) -> dict[str, Any]:
        name = known_name("dataset", str(given.get("dataset", "digits")), DATASET_DEFAULTS)
        return DATASET_DEFAULTS[name] | given

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.labels[0] == self.labels[1]:
            raise BadExperiment("labels must name two different classes.")
        if self.dataset == "digits" and self.data_dir is not None:
            raise BadExperiment("digits is built in and reads no data_dir. Name your --dataset.")
        runs = 1
        for values in self._swept():
            runs *= len(values)
        if runs > MAX_RUNS:
            raise BadExperiment(f"The sweep has {runs:,} runs, and the limit is {MAX_RUNS:,}.")
        return self

    def _swept(self) -> list[list[Any]]:
        return [list(dict.fromkeys(getattr(self, name))) for name in Variant._fields]

    def variants(self) -> list[Variant]:
        return [Variant(*values) for values in product(*self._swept())]

    def attackers(self, malicious: float) -> int:
        """How many clients a share amounts to, with halves rounded up."""
        return int(round(malicious * self.clients, 9) + 0.5)


def configure(file: Path | None = None, **overrides: Any) -> Experiment:
    """The experiment that a TOML file describes, with any settings given here taking its place."""
    given = _read(file) if file else {}
    given |= {name: value for name, value in overrides.items() if value is not None}
    try:
        return Experiment(**given)
    except ValidationError as error:
        raise BadExperiment("\n".join(map(_explain, error.errors()))) from None


def _read(file: Path) -> dict[str, Any]:
    try:
        table = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise BadExperiment(f"{file} cannot be read as TOML in UTF-8: {error}") from error
    given = {key.lower().replace("-", "_"): value for key, value in table.items()}
    if len(given) < len(table):
        raise BadExperiment(f"{file} gives one setting twice, in different spellings.")
    if isinstance(given.get("data_dir"), str):
        given["data_dir"] = file.parent / Path(given["data_dir"]).expanduser()
    return given


def _explain(error: Any) -> str:
    if isinstance(cause := error.get("ctx", {}).get("error"), BadExperiment):
        return str(cause)
    name = error["loc"][0]
    if error["type"] == "extra_forbidden":
        near = get_close_matches(name, Experiment.model_fields, 1)
        return f"There is no setting {name!r}." + "".join(f" Did you mean {n}?" for n in near)
    if name == "labels":
        return "labels must be two class numbers, such as 5,7."
    return f"{name}: {error['msg']}, not {error['input']!r}."
