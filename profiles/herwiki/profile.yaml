description: Looks things up in the team's own documents and keeps them accurate. Names the page behind every answer.
description_auto: false
