"""Conversations that are too long, with real agents and real servers."""

import pytest

from benchmarks.overflow import never_compacting
from tests.support.marked import PATHS, written_in
from tests.support.messages import assistant, user
from tests.support.ollama import ollama
from tests.support.outgrowing import AGENTS, WORDINGS, outgrow


@pytest.mark.parametrize("wording", WORDINGS)
@pytest.mark.parametrize("agent", AGENTS)
def test_an_agent_outgrows_its_context_and_finishes_after_one_go_on_at_most(tool, mock, tmp_path, agent, wording):
    tool("llama-server")
    go_ons, model, output = outgrow(agent, wording, mock, tmp_path)
    assert (go_ons in (0, 1), model.refused > 0, model.summaries > 0 or model.was_trimmed) == (True,) * 3, output[
        -2000:
    ]
    assert agent not in ("claude", "opencode") or not model.was_trimmed  # These compact by themselves.


def test_a_client_that_never_compacts_keeps_llama_servers_cache(tool):
    tool("llama-server")
    errors, turns_past_the_limit, share = never_compacting("chat")
    assert (errors, turns_past_the_limit, share >= 0.7) == (1, 200, True), share


@pytest.mark.parametrize("api", PATHS)
def test_ollamas_silent_cut_is_reported_and_a_request_that_fits_is_not(tool, serve, tmp_path, api):
    tool("ollama")
    with ollama(tmp_path, context=2048) as url:
        proxy = serve(url)
        for turns, reports in ((2, 0), (100, 1)):
            history = [each for n in range(turns) for each in (user(f"Question {n}. " * 20), assistant("An answer."))]
            assert proxy.chat({**written_in(api, [*history, user()]), "model": "m"}, PATHS[api]).status_code == 200
            assert proxy.metric("reply_defects_total", rule="silent-cut") == reports
