description: Turns the results of other stages into plans, drafts and decisions for a person to approve.
description_auto: false
