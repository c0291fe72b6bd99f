"""Behaviours and policies on disk: a NumPy .npz archive of tables, with a JSON header. Nothing is pickled."""

import json
import os
import tempfile
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from .basic import Behaviour
from .circuit import Weights
from .combinations import Combined
from .flat import Flat
from .gated import Gated
from .policy import Policy, Uniform
from .remembering import Remembering
from .search import Finding
from .worlds import Body, Floats

FORMAT = "parlons-behaviours"
VERSION = 2  # added the kind "remembering", and the key "findings"
_READABLE = (1, VERSION)
# zipfile takes a damaged flag for encryption or an unknown method (RuntimeError), and seeks to any offset (OSError).
_UNREADABLE = (ValueError, LookupError, TypeError, EOFError, RuntimeError, OSError, zipfile.BadZipFile, zlib.error)


def save(saved: Policy | Sequence[Behaviour], path: str | os.PathLike[str]) -> None:
    """Write a policy or a list of behaviours. An existing file is replaced only once the new one is whole."""
    header: dict[str, Any] = {"format": FORMAT, "version": VERSION, "kind": "behaviours"}
    tables: dict[str, Any] = {}
    behaviours: Sequence[Behaviour] = ()
    if isinstance(saved, Policy):
        header |= {"percepts": dict(saved.body.percepts), "actions": saved.body.actions}
    match saved:
        case Uniform():
            header |= {"kind": "uniform"}
        case Combined():
            header |= {"kind": "combined", "method": saved.method, "theta": saved.theta}
            behaviours = saved.behaviours
        case Flat():
            header |= {"kind": "flat", "objects": saved.objects, "temperature": saved.temperature}
            tables["q"] = saved.q
        case Gated():
            header |= {"kind": "gated", "last_action": saved.last_action} | _design(saved)
            tables["table"] = saved.table
        case Remembering():
            header |= {"kind": "remembering"} | _design(saved)
            tables |= saved.weights._asdict()
        case Policy():
            raise TypeError(f"a {type(saved).__name__} cannot be saved")
        case _:
            behaviours = saved
    header["behaviours"] = [{"name": behaviour.name, "types": behaviour.types} for behaviour in behaviours]
    for index, behaviour in enumerate(behaviours):
        tables |= {f"p{index}": behaviour.p, f"q{index}": behaviour.q}

    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, "draft.npz")
        np.savez_compressed(draft, header=json.dumps(header), **tables)
        draft.replace(path)


def _design(policy: Gated | Remembering) -> dict[str, Any]:
    findings = [asdict(finding) for finding in policy.findings]
    return {"additive": policy.additive, "competing": policy.competing, "noise": policy.noise, "findings": findings}


def load(path: str | os.PathLike[str]) -> Policy | list[Behaviour]:
    """Read what `save` wrote. Raises ValueError for any other file, a later version, or weights that are NaN."""
    with Path(path).open("rb") as file:
        try:
            archive = np.load(file, allow_pickle=False)
            header = json.loads(str(archive["header"]))
            known, version = header["format"] == FORMAT, header["version"]
            tables = {name: np.ascontiguousarray(archive[name], float) for name in archive if name != "header"}
        except _UNREADABLE:
            known = False
    if not known:
        raise ValueError(f"{path} is not a file of behaviours saved by Parlons, or it is damaged")
    if version not in _READABLE:
        raise ValueError(f"{path} has format version {version}, and this Parlons reads versions 1 to {VERSION}")
    try:
        return _build(header, tables)
    except (ValueError, LookupError, TypeError) as error:
        raise ValueError(f"{path} is damaged: {error}") from error


def _build(header: Mapping[str, Any], tables: Mapping[str, Floats]) -> Policy | list[Behaviour]:
    behaviours = [
        Behaviour(entry["name"], tuple(entry["types"]), tables[f"p{index}"], tables[f"q{index}"])
        for index, entry in enumerate(header["behaviours"])
    ]
    if header["kind"] == "behaviours":
        return behaviours
    body = Body(dict(header["percepts"]), header["actions"])
    match header["kind"]:
        case "uniform":
            return Uniform(body)
        case "combined":
            return Combined(body, behaviours, header["method"], header["theta"])
        case "flat":
            return Flat(body, tuple(header["objects"]), tables["q"], header["temperature"])
        case "gated":
            return Gated(body, last_action=header["last_action"], table=tables["table"], **_read_design(header))
        case "remembering":
            weights = Weights(tables["vectors"].astype(np.float32), tables["matrices"].astype(np.float32))
            return Remembering(body, weights=weights, **_read_design(header))
    raise ValueError(f"{header['kind']!r} is not a kind of policy")


def _read_design(header: Mapping[str, Any]) -> dict[str, Any]:
    found = header.get("findings", ())
    return {
        "additive": tuple(map(tuple, header["additive"])),
        "competing": tuple(map(tuple, header["competing"])),
        "noise": header["noise"],
        "findings": tuple(Finding(tuple(each["types"]), each["competes"], each["worth"]) for each in found),
    }
