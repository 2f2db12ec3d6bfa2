groups:
  - name: chatmend
    rules:
      - alert: ChatmendRefusalsNotCured
        expr: sum by (upstream) (increase(chatmend_refusals_total{result=~"uncured|unrecognised"}[15m])) > 2
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.upstream }} keeps refusing requests that no repair cures."
          description: Find "refusal not" in the log. Set CHATMEND_CAPTURE to save the request and the error, then try `chatmend rules "THE ERROR"`.
      - alert: ChatmendRunawayLoop
        expr: sum by (upstream) (increase(chatmend_runaway_loops_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: An agent keeps adding empty turns on {{ $labels.upstream }}.
          description: Find "runaway loop" in the log and stop that conversation. If the server reuses call ids, set CHATMEND_UNIQUE_CALL_IDS=true.
      - alert: ChatmendRuleRaised
        expr: sum by (rule) (increase(chatmend_rule_errors_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: The rule {{ $labels.rule }} raised, so requests went upstream unrepaired.
          description: Report the "repair raised" log line as a bug. Switch that rule off under `rules`, so that the others run.
      - alert: ChatmendUpstreamUnreachable
        expr: sum by (upstream) (increase(chatmend_errors_total{code=~"chatmend_upstream_(unreachable|timeout)"}[5m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.upstream }} cannot be reached, or does not answer."
          description: The "request failed" log line names the cause. Check that the server is up, then its URL, HTTPS_PROXY and ca_file.
      - alert: ChatmendUpstreamFailing
        expr: >-
          sum by (upstream) (increase(chatmend_upstream_responses_total{status=~"5.."}[15m])) > 2
          and sum by (upstream) (increase(chatmend_upstream_responses_total{status=~"5.."}[15m])) > 0.05 * sum by (upstream) (increase(chatmend_upstream_responses_total[15m]))
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.upstream }} keeps failing with a status of 500 or more."
          description: Look in the server's log. The "upstream answered with an error" log line has its request id.
      - alert: ChatmendKeyRefused
        expr: >-
          sum by (upstream) (increase(chatmend_upstream_responses_total{status=~"401|403"}[15m])) > 2
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.upstream }} keeps refusing a key."
          description: Check that the key is still valid, and that it is this upstream's.
      - alert: ChatmendRepliesBreak
        expr: >-
          sum by (upstream) (increase(chatmend_cut_replies_total[15m])) > 2
          or sum by (upstream) (increase(chatmend_reply_defects_total{rule="broken-stream"}[15m])) > 2
        labels: {severity: warning}
        annotations:
          summary: "Replies from {{ $labels.upstream }} keep breaking off."
          description: Look in the server's log, and at the time limits of anything in front of it. With mend_replies, chatmend asks again.
      - alert: ChatmendRepliesStall
        expr: >-
          sum by (upstream) (increase(chatmend_reply_defects_total{rule="stalled-stream"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "A reply from {{ $labels.upstream }} has stalled."
          description: The status page shows which conversation is waiting. If the server is only slow, raise stall_timeout.
      - alert: ChatmendConversationsOverflow
        expr: >-
          sum by (upstream) (increase(chatmend_unrelated_refusals_total{kind="overflow"}[15m])) > 5
          or sum by (upstream) (increase(chatmend_reply_defects_total{rule="silent-cut"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Conversations are too long for {{ $labels.upstream }}."
          description: Tell the agents the model's context size, or give the server a larger context.
