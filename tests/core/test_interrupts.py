"""Ctrl-C stops the job, also where it meets a library's callback."""

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from lightning.pytorch.callbacks import LambdaCallback

import stable_worldmodel as swm
from stable_worldmodel._internal.interrupts import uninterrupted

# Runs `job` once for each n in `calls`, and presses Ctrl-C at the nth call of a function that `meets` picks.
PRESS = """
import gc, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell switches it off for background jobs
def press(job, meets, calls):
    for left in calls:
        def watch(frame, event, argument):
            nonlocal left
            if event == "call" and meets(frame) and (left := left - 1) == 0:
                signal.raise_signal(signal.SIGINT)
        gc.collect()  # what the last run left is no part of this one
        sys.setprofile(watch)
        try:
            job()
            print("missed" if left > 0 else "lost")
        except KeyboardInterrupt:
            print("stopped")
        sys.setprofile(None)
"""


def outcomes(script, *arguments):
    done = subprocess.run([sys.executable, "-c", PRESS + script, *arguments], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


def test_ctrl_c_while_a_kernel_is_compiled_or_loaded(tmp_path):
    (tmp_path / "loop.py").write_text("def double(value):\n    return 2 * value\n")
    script = """
sys.path.append(sys.argv[1])
from loop import double
from stable_worldmodel._internal.compiled import kernel
for _ in ("compiled", "loaded"):
    compiled = kernel(double)
    press(lambda: compiled(1), lambda frame: frame.f_code.co_name == "_raw_object_cache_getbuffer", [1])
    print(compiled(21))
"""
    assert outcomes(script, tmp_path) == ["stopped", "42"] * 2


def test_ctrl_c_while_h5py_frees_its_objects(tmp_path):
    script = """
import shutil, tempfile, stable_worldmodel as swm
world = swm.World("swm/TwoRoom-v1", image_shape=32, max_episode_steps=5)
world.collect(sys.argv[1] + "/begun.h5", 2, workers=1)
def append():
    world.collect(shutil.copy(sys.argv[1] + "/begun.h5", tempfile.mkdtemp(dir=sys.argv[1])), 4, workers=1)
def freeing(frame):
    return frame.f_code.co_qualname == "WeakValueDictionary.__init__.<locals>.remove"
press(append, freeing, range(1, 500, 25))
"""
    assert outcomes(script, tmp_path) == ["stopped"] * 20


def test_ctrl_c_while_work_is_handed_to_threads():
    script = """
import faulthandler, time
from concurrent.futures import ThreadPoolExecutor
from stable_worldmodel._internal.parallel import in_order
faulthandler.dump_traceback_later(120, exit=True)
def job():
    list(in_order(ThreadPoolExecutor(2), time.sleep, [0.001] * 16, lambda: 2))
press(job, lambda frame: frame.f_code.co_qualname.startswith("Condition."), range(1, 60))
"""
    assert outcomes(script) == ["stopped"] * 59


@pytest.fixture
def keyboard():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.filterwarnings("ignore:.*collapsed")
@pytest.mark.parametrize(
    ("number", "hook", "error", "status"),
    [
        (signal.SIGINT, "setup", KeyboardInterrupt, None),
        (signal.SIGINT, "on_before_backward", KeyboardInterrupt, None),
        (signal.SIGTERM, "on_before_backward", SystemExit, 143),
        (signal.SIGTERM, "on_train_end", SystemExit, 143),
    ],
)
def test_a_signal_stops_training_as_it_stops_any_program(small_data, tmp_path, keyboard, number, hook, error, status):
    settings = {"steps": 6, "batch_size": 4, "heads": []}
    interrupt = LambdaCallback(**{hook: lambda *_, **__: signal.raise_signal(number)})
    with pytest.raises(error) as raised:
        swm.train(small_data, tmp_path, **settings, callbacks=interrupt)
    assert getattr(raised.value, "code", None) == status
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert not (tmp_path / "config.json").exists()
    swm.train(small_data, tmp_path, **settings)
    assert (tmp_path / "config.json").exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_programs_own_handler_runs_once_afterwards_and_stays(number):
    events = []

    def handler(received, frame):
        events.append(received)

    before = signal.signal(number, handler)
    try:
        with uninterrupted():
            with uninterrupted():
                signal.raise_signal(number)
            events.append("block")
        assert events == ["block", number] and signal.getsignal(number) is handler
    finally:
        signal.signal(number, before)


def test_a_worker_thread_may_hold_too():
    with ThreadPoolExecutor(1) as executor:
        assert executor.submit(uninterrupted()(sum), [1, 2]).result() == 3
