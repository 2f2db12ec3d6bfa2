# promtool test rules deploy/prometheus/alerts.test.yml
# In each test one series must fire its alert, and the others must not.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'chatmend_refusals_total{upstream="a",result="uncured"}', values: 0x10 0+1x20}
      - {series: 'chatmend_refusals_total{upstream="cured",result="cured"}', values: 0+5x30}
      - {series: 'chatmend_refusals_total{upstream="once",result="unrecognised"}', values: 0x20 1x10}
    alert_rule_test:
      - {alertname: ChatmendRefusalsNotCured, eval_time: 8m, exp_alerts: []}
      - alertname: ChatmendRefusalsNotCured
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, upstream: a}
            exp_annotations:
              summary: "a keeps refusing requests that no repair cures."
              description: "Find \"refusal not\" in the log. Set CHATMEND_CAPTURE to save the request and the error, then try `chatmend rules \"THE ERROR\"`."
  - interval: 1m
    input_series:
      - {series: 'chatmend_runaway_loops_total{upstream="a",action="warn"}', values: 0x20 1x10}
      - {series: 'chatmend_runaway_loops_total{upstream="long-ago",action="warn"}', values: 9x30}
    alert_rule_test:
      - {alertname: ChatmendRunawayLoop, eval_time: 8m, exp_alerts: []}
      - alertname: ChatmendRunawayLoop
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, upstream: a}
            exp_annotations:
              summary: "An agent keeps adding empty turns on a."
              description: "Find \"runaway loop\" in the log and stop that conversation. If the server reuses call ids, set CHATMEND_UNIQUE_CALL_IDS=true."
  - interval: 1m
    input_series:
      - {series: 'chatmend_rule_errors_total{upstream="a",rule="late-system"}', values: 0x20 1x10}
      - {series: 'chatmend_rule_errors_total{upstream="a",rule="empty-tools"}', values: 0x30}
    alert_rule_test:
      - {alertname: ChatmendRuleRaised, eval_time: 8m, exp_alerts: []}
      - alertname: ChatmendRuleRaised
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, rule: late-system}
            exp_annotations:
              summary: "The rule late-system raised, so requests went upstream unrepaired."
              description: "Report the \"repair raised\" log line as a bug. Switch that rule off under `rules`, so that the others run."
  - interval: 1m
    input_series:
      - {series: 'chatmend_errors_total{upstream="a",code="chatmend_upstream_unreachable"}', values: 0x10 0+1x20}
      - {series: 'chatmend_errors_total{upstream="blip",code="chatmend_upstream_timeout"}', values: 0x21 1x9}
      - {series: 'chatmend_errors_total{upstream="busy",code="chatmend_buffers_full"}', values: 0+1x30}
    alert_rule_test:
      - {alertname: ChatmendUpstreamUnreachable, eval_time: 8m, exp_alerts: []}
      - alertname: ChatmendUpstreamUnreachable
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: critical, upstream: a}
            exp_annotations:
              summary: "a cannot be reached, or does not answer."
              description: "The \"request failed\" log line names the cause. Check that the server is up, then its URL, HTTPS_PROXY and ca_file."
  - interval: 1m
    input_series:
      - {series: 'chatmend_upstream_responses_total{upstream="a",status="500"}', values: 0x20 5x10}
      - {series: 'chatmend_upstream_responses_total{upstream="busy",status="500"}', values: 0x20 5x10}
      - {series: 'chatmend_upstream_responses_total{upstream="busy",status="200"}', values: 0+100x30}
    alert_rule_test:
      - {alertname: ChatmendUpstreamFailing, eval_time: 8m, exp_alerts: []}
      - alertname: ChatmendUpstreamFailing
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, upstream: a}
            exp_annotations:
              summary: "a keeps failing with a status of 500 or more."
              description: "Look in the server's log. The \"upstream answered with an error\" log line has its request id."
  - interval: 1m
    input_series:
      - {series: 'chatmend_upstream_responses_total{upstream="a",status="401"}', values: 0x20 5x10}
      - {series: 'chatmend_upstream_responses_total{upstream="once",status="403"}', values: 0x20 1x10}
    alert_rule_test:
      - {alertname: ChatmendKeyRefused, eval_time: 8m, exp_alerts: []}
      - alertname: ChatmendKeyRefused
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, upstream: a}
            exp_annotations:
              summary: "a keeps refusing a key."
              description: "Check that the key is still valid, and that it is this upstream's."
  - interval: 1m
    input_series:
      - {series: 'chatmend_cut_replies_total{upstream="a"}', values: 0x20 4x10}
      - {series: 'chatmend_reply_defects_total{upstream="other",rule="empty-answer"}', values: 0x20 9x10}
    alert_rule_test:
      - {alertname: ChatmendRepliesBreak, eval_time: 8m, exp_alerts: []}
      - alertname: ChatmendRepliesBreak
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, upstream: a}
            exp_annotations:
              summary: "Replies from a keep breaking off."
              description: "Look in the server's log, and at the time limits of anything in front of it. With mend_replies, chatmend asks again."
  - interval: 1m
    input_series:
      - {series: 'chatmend_reply_defects_total{upstream="a",rule="stalled-stream"}', values: 0x20 1x10}
      - {series: 'chatmend_reply_defects_total{upstream="long-ago",rule="stalled-stream"}', values: 3x30}
    alert_rule_test:
      - {alertname: ChatmendRepliesStall, eval_time: 8m, exp_alerts: []}
      - alertname: ChatmendRepliesStall
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, upstream: a}
            exp_annotations:
              summary: "A reply from a has stalled."
              description: "The status page shows which conversation is waiting. If the server is only slow, raise stall_timeout."
  - interval: 1m
    input_series:
      - {series: 'chatmend_unrelated_refusals_total{upstream="a",kind="overflow"}', values: 0x20 9x10}
      - {series: 'chatmend_unrelated_refusals_total{upstream="compacts",kind="overflow"}', values: 0x20 1x10}
    alert_rule_test:
      - {alertname: ChatmendConversationsOverflow, eval_time: 8m, exp_alerts: []}
      - alertname: ChatmendConversationsOverflow
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, upstream: a}
            exp_annotations:
              summary: "Conversations are too long for a."
              description: "Tell the agents the model's context size, or give the server a larger context."
