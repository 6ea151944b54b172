"""Fixtures that run the `ocgl` command against a real service."""

import gc
import io
import os
import sys
from contextlib import ExitStack

import pytest

from ocgl.cli.main import main
from ocgl.client import Client


@pytest.fixture
def ocgl(service, graph, tmp_path, monkeypatch, capsys):
    """Runs the command in this process, on the test's graph and folder. `notes` is its standard error.

    With `typed`, standard input is a terminal on which the user types that line.
    """
    for name, value in {"OCGL_URL": service.url, "OCGL_GRAPH": graph, "OMP_NUM_THREADS": "1"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)

    def run(*words, status=0, stdin=b"", typed=None):
        monkeypatch.setattr(sys, "argv", ["ocgl", *map(str, words)])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        with ExitStack() as stack, pytest.raises(SystemExit) as stop:
            if typed is not None:
                keyboard, terminal = os.openpty()
                stack.callback(os.close, keyboard)
                os.write(keyboard, f"{typed}\n".encode())
                monkeypatch.setattr(sys, "stdin", stack.enter_context(open(terminal)))
            main()
        printed, run.notes = capsys.readouterr()
        if isinstance(code := stop.value.code or 0, str):  # as the interpreter ends
            run.notes, code = f"{run.notes}{code}\n", 1
        assert code == status, run.notes
        return run.notes if status and not printed else printed

    thresholds = gc.get_threshold()
    yield run
    gc.set_threshold(*thresholds)


@pytest.fixture
def client(service, graph):
    with Client(service.url, graph) as client:
        yield client
