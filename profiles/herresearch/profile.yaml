description: Investigates open questions and returns findings, each with its evidence and source. Changes nothing.
description_auto: false
