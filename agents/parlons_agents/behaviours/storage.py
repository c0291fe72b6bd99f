"""Behaviours and policies on disk: a NumPy .npz archive of tables, with a JSON header. Nothing is pickled."""

import json
import os
import tempfile
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .basic import Behaviour
from .combinations import Combined
from .flat import Flat
from .gated import Gated
from .policy import Policy, Uniform
from .worlds import Body, Floats

FORMAT = "parlons-behaviours"
VERSION = 1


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
            header |= {"kind": "gated", "additive": saved.additive, "competing": saved.competing}
            header |= {"last_action": saved.last_action, "noise": saved.noise}
            tables["table"] = saved.table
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


def load(path: str | os.PathLike[str]) -> Policy | list[Behaviour]:
    """Read what `save` wrote. Raises ValueError for any other file, another version, or weights that are NaN."""
    with Path(path).open("rb") as file:
        try:
            archive = np.load(file, allow_pickle=False)
            header = json.loads(str(archive["header"]))
            known, version = header["format"] == FORMAT, header["version"]
            tables = {name: np.ascontiguousarray(archive[name], float) for name in archive if name != "header"}
        except (ValueError, LookupError, TypeError, EOFError, zipfile.BadZipFile, zlib.error):
            known = False
    if not known:
        raise ValueError(f"{path} is not a file of behaviours saved by Parlons, or it is damaged")
    if version != VERSION:
        raise ValueError(f"{path} has format version {version}, and this Parlons reads version {VERSION}")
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
    body = Body(header["percepts"], header["actions"])
    match header["kind"]:
        case "uniform":
            return Uniform(body)
        case "combined":
            return Combined(body, behaviours, header["method"], header["theta"])
        case "flat":
            return Flat(body, tuple(header["objects"]), tables["q"], header["temperature"])
        case "gated":
            additive, competing = (tuple(map(tuple, header[key])) for key in ("additive", "competing"))
            return Gated(body, additive, competing, header["last_action"], tables["table"], header["noise"])
    raise ValueError(f"{header['kind']!r} is not a kind of policy")
