description: Makes small, tested code changes in the workspace and reports the commands that prove them.
description_auto: false
