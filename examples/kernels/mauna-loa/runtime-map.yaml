roles:
  forecaster:
    adapter: kernel
    config:
      candidate: textbook.json
      data: co2.csv
      # The book's noise variance, 0.19 squared, and a plot of the next twenty years.
      options: {y: ppm, noise: 0.0361, ahead: 20}
