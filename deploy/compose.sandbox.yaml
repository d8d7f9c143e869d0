# Lets bubblewrap start in the nodes, for roles that have a sandbox. Name it after compose.yaml.
# It lifts filters of the container itself. docs/reference/isolation.md says what that means.
x-sandbox: &sandbox
  security_opt: [seccomp=unconfined, apparmor=unconfined, systempaths=unconfined]

services:
  general: *sandbox
  pipelines: *sandbox
  judges: *sandbox
  kernels: *sandbox
