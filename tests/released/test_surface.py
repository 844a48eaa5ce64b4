"""`surface.json` lists what the manual and `--help` of release 0.2.0 show. It must keep working."""

import json
from pathlib import Path

import pytest

from tests.released.surface import current

RELEASED = json.loads(Path(__file__).with_name("surface.json").read_text())
NOW = current()
CALLABLES = {
    **{name: (then, NOW["functions"].get(name)) for name, then in RELEASED["functions"].items()},
    **{
        f"w2v-spark {name}": (then, NOW["commands"].get(name))
        for name, then in RELEASED["commands"].items()
    },
    **{
        f"{kind}.{name}": (then, NOW["classes"][kind].get(name))
        for kind, members in RELEASED["classes"].items()
        for name, then in members.items()
        if then is not None
    },
}


def positional(parameters):
    return [name for name, kind, _ in parameters if "POSITIONAL" in kind]


@pytest.mark.parametrize("name", CALLABLES)
def test_a_released_call_still_means_the_same(name):
    then, now = CALLABLES[name]
    assert positional(now)[: len(positional(then))] == positional(then)
    by_name = {parameter: (kind, default) for parameter, kind, default in now}
    for parameter, kind, default in then:
        if kind != "VAR_KEYWORD":
            assert by_name[parameter][0] in (kind, "POSITIONAL_OR_KEYWORD")
            # Reader options reach a command as JSON. Their setting's default is tested below.
            if parameter not in ("reader_options", "item_table_options"):
                assert default in ("required", by_name[parameter][1])
    required = {p for p, kind, default in now if default == "required" and "VAR" not in kind}
    assert required <= {parameter for parameter, _, default in then if default == "required"}


@pytest.mark.parametrize("part", ["exports", "classes"])
def test_every_released_name_is_still_there(part):
    for owner, names in RELEASED[part].items():
        assert set(names) <= set(NOW[part][owner])


@pytest.mark.parametrize("name", RELEASED["settings"])
def test_a_released_setting_keeps_its_default_and_choices(name):
    then, now = RELEASED["settings"][name], NOW["settings"][name]
    assert now["default"] == then["default"]
    assert set(then["choices"]) <= set(now["choices"])
