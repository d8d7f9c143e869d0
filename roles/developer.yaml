description: Makes a small, tested code change. One at a time, so that two never edit the same files.
adapter: hermes-live
limits: {name: developer, concurrency: 1}
config: {profile: herdev, deadline_ms: 3600000}
