roles:
  scorer:
    adapter: kernel
    config:
      data: data.csv
      candidates: candidates
      options: {ahead: 2}
