roles:
  scorer:
    adapter: kernel
    # About as many as there are cores.
    limits: {concurrency: 2}
    config:
      data: data.csv
      candidates: candidates
      options: {y: level, ahead: 2}
