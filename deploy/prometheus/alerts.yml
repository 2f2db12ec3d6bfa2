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
