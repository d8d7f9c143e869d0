# Ranges for tuning candidates/on_a_circle.json.
period: {lower: 1, upper: 2}
residual_weight: {lower: 0.1, upper: 3, scale: log}
