# Fill in your Hermes server, set live_ack, and lay this over the offline map:
#   dispatch submit workflow.yaml --map runtime-map.yaml --map live.yaml --wait
roles:
  researcher: &live
    mode: live
    config:
      gateway_url: http://127.0.0.1:9119
      token_env: HERMES_DASHBOARD_SESSION_TOKEN
      board_id: default
      live_ack: false  # true says that these cards may start agents, which costs money
  writer: *live
