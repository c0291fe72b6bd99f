"""`parlons scenarios`."""

import tomllib


def scenarios() -> None:
    """List the bundled scenarios."""
    from parlons.scenario.file import bundled_scenarios

    found = bundled_scenarios()
    for name, path in found.items():
        print(f"{name:<{max(map(len, found))}}  {tomllib.loads(path.read_text('utf-8')).get('description', '')}")
