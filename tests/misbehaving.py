"""Jobs for worker processes, which must be able to import them."""

import os
import signal
import time

from tltoolkit.mre.building import build_case


def obey(order):
    if order == "crash":
        os.kill(os.getpid(), signal.SIGSEGV)
    if order == "hang":
        time.sleep(600)
    if order == "raise":
        raise KeyError("surprise")
    return order.upper()


def crash_on_wmma(case):
    return obey("crash") if case.path == "wmma" else build_case(case)
