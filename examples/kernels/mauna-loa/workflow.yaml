# co2.csv: monthly means of the weekly Mauna Loa record, 1958 to 2001 (Keeling and Whorf 2004, public domain).
workflow_id: mauna-loa
stages:
  - {id: forecast, role: forecaster}
