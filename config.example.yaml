# chatmend serve --config config.example.yaml
#
# Flags win over variables, and variables over this file. Each key is also a variable: `read_timeout` is
# CHATMEND_READ_TIMEOUT, and a mapping is written as JSON. Values shown without a # are the defaults,
# except `upstream`. Times are in seconds, or like 10m. Sizes are in bytes, or like 64MiB.
# ${NAME} stands for an environment variable.

# --- The default upstream, at /v1 ---------------------------------------------------------------------

# The base_url that the agent used before, a provider's name (docs/providers.md), or a name from `upstreams`.
upstream: llama-server
profile: auto                    # auto chooses by the host, and recognises llama-server and Ollama
# headers: {X-Team: research}    # fixed headers, which replace the client's
# api_key_env: DEEPSEEK_API_KEY  # use this key instead of the client's; or:
# api_key_file: /run/secrets/key # read again when it changes
api_key_header: authorization    # Azure wants api-key

# --- Every upstream, unless it sets its own -----------------------------------------------------------

mode: repair                     # observe reports defects and forwards the original bytes
apis: [chat, responses, messages]  # those that are repaired; the others pass through
learn: true                      # after a refusal that a rule cures, repair again and resend
guess: true                      # also try likely repairs after a refusal whose text is unknown
watch_replies: true              # report damage in replies, without changing or holding a byte
mend_replies: false              # make real calls of those in text, ask again after an empty answer (docs/replies.md)
unique_call_ids: false           # give reused or missing call ids in replies fresh ones
connect_timeout: 10
# stall_timeout: 240             # without content; such a stream is reported, and ended only with mend_replies
# read_timeout: 1800             # of silence; by default 600 for hosted providers and 1800 for others
# ca_file: /etc/ssl/private-ca.pem
# rules:                         # these win over profiles and over what is learned (docs/rules.md)
#   orphan-result: false
#   late-system: true
#   missing-result: {text: "[The result was lost.]"}

# --- More upstreams, each at /NAME/v1 -----------------------------------------------------------------

# upstreams:                     # each takes `url` and any key from the two sections above
#   deepseek: {url: deepseek}
#   gateway: {url: "https://llm.example.com/v1", profile: our-gateway, read_timeout: 300}
# profiles:
#   our-gateway:
#     extends: openai
#     rules:
#       call-id-format: {format: word, max_length: 32}

# --- Listening ----------------------------------------------------------------------------------------

host: 127.0.0.1
port: 8484
# admin_port: 8485               # a second listener, for /metrics, /healthz and /readyz alone
# admin_host: 0.0.0.0            # by default the same as `host`
# client_token: change-me        # required of clients; better given as CHATMEND_CLIENT_TOKEN
allowed_hosts: []                # more names under which it may be reached on loopback, such as *.example.com
shutdown_delay: 0                # after SIGTERM, go on taking new requests for this long
shutdown_timeout: 120            # then give open ones this long

# --- Reporting ----------------------------------------------------------------------------------------

log_level: info                  # debug also shows repeated and harmless repairs
log_format: auto                 # text on a terminal, otherwise json
log_requests: false              # a line for every request, healthy ones too
log_previews: false              # log the start of damaged text and of upstreams' errors
status_page: true
# capture: ./captures            # save requests with new damage or a refusal; they hold message text
capture_max_bytes: 256MiB

# --- Replies and loops (docs/replies.md) --------------------------------------------------------------

recall_reasoning: true
recall_max_bytes: 32MiB
# recall_max_age: 21600          # since an entry was last used; by default 6 hours, or 24 with a store
loop_warn: 3                     # empty assistant turns at the end of a request; 0 is off
loop_nudge: 0
loop_reject: 25
loop_nudge_text: Your last replies were empty. Take a different next step, or say what is in the way.

# --- Remembering across restarts and replicas (docs/store.md) -----------------------------------------

# store: ~/.local/state/chatmend/store.db   # or redis://HOST:6379; it holds the models' reasoning as text

# --- Speed (docs/performance.md) ----------------------------------------------------------------------

checkpoints: true                # repair only what is new in a conversation
checkpoint_max_bytes: 16MiB

# --- Limits (docs/relay.md) ---------------------------------------------------------------------------

max_body_bytes: 64MiB
max_buffered_bytes: 256MiB
max_depth: 1024
max_messages: 100000
max_in_flight: 1024
upload_timeout: 60
reader_timeout: 600
