"""Breaking into a job at each of its storage calls in turn."""

import shutil
from contextlib import contextmanager
from itertools import count

import pyarrow as pa
import pytest

from w2v_spark import storage

CHANGES = ("writer", "move", "delete")
CALLS = (*CHANGES, "kind", "list_files", "list_folder", "make_folder", "reader", "read_range")


class Killed(BaseException):
    """The process is gone: no later storage call takes place, so nothing is cleaned up."""


@contextmanager
def before_each_call(hook, calls=CALLS):
    """Call `hook()` ahead of each storage call, and again when half of a file is written."""
    is_inside = False

    def call_hook():
        nonlocal is_inside
        if not is_inside:
            is_inside = True
            try:
                hook()
            finally:
                is_inside = False

    def hooked(function):
        def call(*arguments, **options):
            call_hook()
            return function(*arguments, **options)

        return call

    @contextmanager
    def writer(uri, real=storage.writer):
        call_hook()
        with real(uri) as file:
            yield (sink := pa.BufferOutputStream())
            content = sink.getvalue()
            file.write(content[: len(content) // 2])
            call_hook()
            file.write(content[len(content) // 2 :])

    with pytest.MonkeyPatch.context() as patch:
        for name in calls:
            patch.setattr(
                storage, name, writer if name == "writer" else hooked(getattr(storage, name))
            )
        yield


def each_step(folder):
    """Count from 0, and put the folder back as it was before each step."""
    folder.mkdir(exist_ok=True)
    start = {path: path.is_file() and path.read_bytes() for path in sorted(folder.rglob("*"))}
    for step in count():
        shutil.rmtree(folder)
        folder.mkdir()
        for path, content in start.items():
            path.mkdir() if content is False else path.write_bytes(content)
        yield step


def each_failure(folder, job, failure=OSError, calls=CALLS):
    """Run `job` with one call failing, for each call in turn. Yields whether it said it succeeded.

    Every run starts from the files that `folder` holds now.
    """
    for step in each_step(folder):
        made = count()

        def fail(step=step, made=made):
            number = next(made)
            if number == step or (number > step and failure is Killed):
                raise failure("injected")

        try:
            with before_each_call(fail, calls):
                job()
        except failure:
            yield False
        else:
            if next(made) <= step:
                assert step > 2, "the job hardly used storage"
                return
            yield True


def each_overlap(folder, job, rival, calls=CALLS):
    """Stall `job` at each call in turn, while `rival` runs. Yields the error of each, or None."""

    def error_of(function):
        try:
            function()
        except (OSError, ValueError) as error:
            return error

    for step in each_step(folder):
        made, rivals = count(), []

        def stall(step=step, made=made, rivals=rivals):
            if next(made) == step:
                rivals.append(error_of(rival))

        with before_each_call(stall, calls):
            error = error_of(job)
        if not rivals:
            assert error is None
            assert step > 2, "the job hardly used storage"
            return
        yield error, rivals[0]


@pytest.fixture(params=["disk", "object store"])
def either_store(request, monkeypatch):
    """An object store has no folders, so a move there succeeds even into a deleted one."""
    if request.param == "object store":
        move = storage.move
        monkeypatch.setattr(storage, "move", lambda source, target, **_: move(source, target))
