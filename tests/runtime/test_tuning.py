"""`tune_process`, with the C library and the environment replaced so that the test process stays unchanged."""

from unittest.mock import Mock

import pytest

from bertre.runtime import tuning


@pytest.fixture
def libc(monkeypatch):
    library = Mock()
    monkeypatch.setattr(tuning.platform, "libc_ver", lambda: ("glibc", "2.36"))
    monkeypatch.setattr(tuning.ctypes, "CDLL", lambda name: library)
    monkeypatch.setattr(tuning, "os", Mock(environ={}))
    return library


def test_kernel_caches_are_limited_only_for_prediction(libc):
    tuning.tune_process()
    assert libc.mallopt.call_count == 2 and tuning.os.environ == {}
    tuning.tune_process(for_prediction=True)
    assert tuning.os.environ == {"ONEDNN_PRIMITIVE_CACHE_CAPACITY": "64", "LRU_CACHE_CAPACITY": "64"}


def test_users_settings_take_precedence(libc):
    tuning.os.environ |= {"MALLOC_ARENA_MAX": "2", "LRU_CACHE_CAPACITY": "7"}
    tuning.tune_process(for_prediction=True)
    assert not libc.mallopt.called and tuning.os.environ["LRU_CACHE_CAPACITY"] == "7"
