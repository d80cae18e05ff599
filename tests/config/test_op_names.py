"""Which op a config gets when several classes have its name."""

from pathlib import Path

import pytest
from helpers import examples, main, record, write_tfrecord
from tfod import cases

import jaxdet_input as jdi
from jaxdet_input import ops

CODE = """
from jaxdet_input import ops
class {}(ops.Op):
    def apply(self, key, scene): return scene
"""
YAML = "{{source: a.record, batch_size: 8, resize: fixed_shape_resizer, augment: [{}]}}"


@pytest.fixture(autouse=True)
def own_folder(own_ops, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def define(name, module):
    names = {"__name__": module}
    exec(CODE.format(name), names)
    return names[name]


@pytest.fixture(params=["yaml", "config"])
def class_for(request):
    def load(name):
        path = Path(f"pipeline.{request.param}")
        path.write_text(YAML.format(name) if path.suffix == ".yaml" else cases.config(name + " {}"))
        return type(jdi.Pipeline.from_config(path, source=examples(2)).augment[0])

    return load


def test_ops_of_two_modules_give_a_warning_that_names_both(class_for):
    _, later = define("Blur", "first"), define("Blur", "second")
    with pytest.warns(UserWarning, match="'blur' is defined in second and also in first"):
        assert class_for("blur") is later
    assert class_for("random_vertical_flip") is ops.RandomVerticalFlip  # With no warning.


def test_a_notebook_may_define_its_op_again(class_for):
    _, again = define("Blur", "__main__"), define("Blur", "__main__")
    assert class_for("blur") is again


def test_defining_an_op_again_makes_it_the_latest(class_for):
    *_, again = (define("Blur", module) for module in ("__main__", "other", "__main__"))
    with pytest.warns(UserWarning, match=r"also in other\. "):
        assert class_for("blur") is again


def test_a_users_op_keeps_a_name_that_the_library_took_later(class_for):
    own = define("RandomRotation90", "mine")
    with pytest.warns(UserWarning, match="defined in mine and also in jaxdet_input"):
        assert class_for("random_rotation90") is own


def test_a_reserved_name_stays_the_librarys(class_for):
    define("RandomHorizontalFlip", "mine")
    with pytest.warns(UserWarning, match="also in mine.*reserved"):
        assert class_for("random_horizontal_flip") is ops.RandomHorizontalFlip


def test_an_abstract_class_takes_no_name(class_for):
    type("RandomRotation90", (ops.Op,), {"__module__": "mine"})
    assert class_for("random_rotation90") is ops.RandomRotation90


@pytest.mark.filterwarnings("default::UserWarning")
@pytest.mark.parametrize(("second", "warns"), [("a.py", False), ("b.py", True)])
def test_files_on_the_command_line_are_modules_of_their_own(second, warns, capsys):
    for file in ("a.py", "b.py"):
        Path(file).write_text(CODE.format("Blur"))
    write_tfrecord(Path("a.record"), [record()])
    Path("a.yaml").write_text(YAML.format("blur"))
    assert main(["--ops", "a.py", "--ops", second, "describe", "a.yaml"]) == 0
    assert ("b.py and also in" in capsys.readouterr().err) == warns
