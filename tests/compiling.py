"""Notice when JAX compiles."""

from contextlib import contextmanager

import jax
from jax import monitoring


@contextmanager
def no_compilation():
    compiled = []

    def listen(event, _, fun_name=None, **details):
        if event.endswith("backend_compile_duration"):
            compiled.append(fun_name)

    monitoring.register_event_duration_secs_listener(listen)
    try:
        jax.jit(lambda: 0)()
        assert compiled, "JAX no longer reports its compilations under this event's name."
        compiled.clear()
        yield
    finally:
        monitoring.unregister_event_duration_listener(listen)
    assert not compiled
