# `--map dry-run`: shows what each ready role would be sent, and runs nothing.
environment_id: dry-run
roles:
  researcher: {use: researcher, mode: dry-run}
  librarian: {use: librarian, mode: dry-run}
  writer: {use: writer, mode: dry-run}
  developer: {use: developer, mode: dry-run}
  person: {use: person, mode: dry-run}
