"""Picks each setting's value from the layers, and notes its source. Knows no particular setting."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from overt.errors import ConfigError, did_you_mean
from overt.settings.declarations import Declaration
from overt.settings.layers import Entry, Layer, Unused, as_json, show
from overt.settings.other_names import meant

_BY_USER = ("request", "protocol", "file", "argument")


@dataclass(frozen=True)
class Fault:
    """One thing that is wrong with a config."""

    message: str
    set_by: str
    fix: str


def raise_faults(faults: Sequence[Fault]) -> None:
    """Report all `faults` in one error, if there are any."""
    if len(faults) == 1:
        raise ConfigError(f"{faults[0].message}\n  set by: {faults[0].set_by}", faults[0].fix)
    if faults:
        reports = (f"{f.message}\n  set by: {f.set_by}\n  fix:    {f.fix}" for f in faults)
        raise ConfigError(f"{len(faults)} settings are wrong\n" + "\n".join(reports))


def unknown_keys(layer: Layer, known: Iterable[str]) -> list[Fault]:
    """A fault, with a suggestion, for each key of `layer` that is no setting."""
    names = set(known)
    faults = []
    for key in layer.values:
        if key not in names:
            fix = did_you_mean(meant(str(key), names))
            fix = fix or "remove it; overt run --help-all lists them"
            faults.append(Fault(f"{key} is not a setting", layer.origin or "an argument", fix))
    return faults


class Resolution:
    """The highest layer that sets a key wins. Rules between settings then `derive` and `refuse`."""

    def __init__(self, declarations: Mapping[str, Declaration], layers: Sequence[Layer]) -> None:
        self._declarations = declarations
        self._layers = layers
        self._ranks = dict.fromkeys(declarations, -1)
        self.values = {name: d.default for name, d in declarations.items()}
        self.entries = {name: Entry(as_json(d.default)) for name, d in declarations.items()}
        self.faults = [fault for layer in layers for fault in unknown_keys(layer, declarations)]
        for name in declarations:
            self._pick(name)

    def __getitem__(self, name: str) -> Any:
        return self.values[name]

    def rank(self, name: str) -> int:
        """The position of the layer that set `name`, counted from the lowest; -1 if none did."""
        return self._ranks[name]

    def by_user(self, name: str) -> bool:
        rank = self._ranks[name]
        chosen = rank >= 0 and self._layers[rank].source in _BY_USER
        return chosen and not self._layers[rank].shipped

    def is_neutral(self, name: str) -> bool:
        return bool(self.values[name] == self._declarations[name].default)

    def derive(self, name: str, value: Any, *, cause: str, note: str) -> None:
        """Set `name` to a value that follows from the setting `cause`, with the same source."""
        old, by = self.entries[name], self.entries[cause]
        lost = (Unused(old.value, old.source, old.origin),) if self.rank(name) >= 0 else ()
        self.values[name], self._ranks[name] = value, self._ranks[cause]
        self.entries[name] = Entry(
            as_json(value), by.source, by.origin, note=note, unused=lost + old.unused
        )

    def respell(self, name: str, value: Any) -> None:
        """Replace a value with its usual spelling."""
        self.values[name] = value
        self.entries[name] = replace(self.entries[name], value=as_json(value))

    def annotate(self, name: str, note: str, *, active: bool = True) -> None:
        self.entries[name] = replace(self.entries[name], note=note, active=active)

    def refuse(self, message: str, names: Sequence[str], fix: str) -> None:
        """Record that the settings `names` do not go together."""
        if len(names) == 1:
            set_by = self._set_by(names[0])
        else:
            set_by = "; ".join(f"{name}: {self._set_by(name)}" for name in names)
        self.faults.append(Fault(message, set_by, fix))

    def _pick(self, name: str) -> None:
        shown_as = self._declarations[name].facts.shown_as
        setters = [(i, layer) for i, layer in enumerate(self._layers) if name in layer.values]
        rank, winner = next(((i, la) for i, la in reversed(setters) if la.used), (-1, None))
        unused = tuple(
            Unused(shown_as(layer.values[name]), layer.source, layer.origin)
            for i, layer in reversed(setters)
            if i != rank
        )
        if winner is None:
            self.entries[name] = replace(self.entries[name], unused=unused)
            return
        self._ranks[name] = rank
        unchecked = winner.values[name]
        try:
            self.values[name] = self._declarations[name].check(unchecked)
        except ValueError as rule:
            message = f"{name} is {show(shown_as(unchecked))}, but it must be {rule}"
            self.faults.append(Fault(message, self._set_by(name), self._fix(name, winner)))
        value = shown_as(self.values[name])
        lost = tuple(other for other in unused if other.value != value)
        self.entries[name] = Entry(value, winner.source, winner.origin, unused=lost)

    def _set_by(self, name: str) -> str:
        rank = self._ranks[name]
        return "the default" if rank < 0 else self._layers[rank].origin or "an argument"

    def _fix(self, name: str, layer: Layer) -> str:
        declared = self._declarations[name]
        good = declared.default if declared.facts.example is None else declared.facts.example
        flag = f"--{name} {shlex.quote(good if isinstance(good, str) else show(good))}"
        if layer.source == "argument":
            return f"pass a value such as {flag}"
        return f"edit that file, or pass {flag}"
