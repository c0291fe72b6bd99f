"""Commands run as a user would run them."""

import os
import re
import subprocess
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]


def sh(*command, cwd=None, env=None, status=0, timeout=600):
    """The finished process, whose exit status must be `status`. The user's own PARLONS_ variables are left out."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("PARLONS_", "COMPOSE_"))}
    done = subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=inherited | (env or {}),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert done.returncode == status, f"{command} gave {done.returncode}:\n{done.stdout[-4000:]}{done.stderr[-4000:]}"
    return done


def blocks(page):
    """The fenced blocks of a docs page, as (what follows the opening fence, text)."""
    return re.findall(r"^```(.*?)\n(.*?)^```", (CHECKOUT / page).read_text(), re.MULTILINE | re.DOTALL)


def page_steps(page, test_file):
    """What a docs page says to do, as pieces of shell: write its files, and run the blocks left to `test_file`."""
    tested_by = f'tested-by="{Path(test_file).relative_to(CHECKOUT).as_posix()}"'
    steps = []
    for info, body in blocks(page):
        if title := re.search(r'title="(.+?)"', info):
            steps.append(f"cat >{title[1]} <<'END_OF_FILE'\n{body}END_OF_FILE\n")
        elif tested_by in info:
            steps.append(body)
    assert steps
    return steps
