# The ready roles, on a Hermes server. Copy this file, fill in your board, and set live_ack.
environment_id: live
roles:
  researcher:
    use: researcher
    mode: live
    config: &hermes
      gateway_url: http://127.0.0.1:9119
      token_env: HERMES_DASHBOARD_SESSION_TOKEN
      board_id: default
      live_ack: false  # true says that these cards may start agents, which costs money
  librarian: {use: librarian, mode: live, config: *hermes}
  writer: {use: writer, mode: live, config: *hermes}
  developer: {use: developer, mode: live, config: *hermes}
  person: {use: person}
