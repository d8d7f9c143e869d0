# Nodes and the board, with KEDA scaling the pipelines queue. Bring your own PostgreSQL and Redis, push the
# image, and make a Secret named dispatch with DISPATCH_STORE_URL, DISPATCH_BROKER_URL, DISPATCH_BOARD_TOKEN
# and your providers' keys.
apiVersion: apps/v1
kind: Deployment
metadata: {name: dispatch-general}
spec:
  # Never zero: some node must notice due polls, retries, deadlines and lost leases.
  replicas: 1
  selector: {matchLabels: {app: dispatch-general}}
  template:
    metadata: {labels: {app: dispatch-general}}
    spec:
      terminationGracePeriodSeconds: 45
      containers:
        - name: node
          image: dispatch:0.1.0
          args: [worker, "--queues=default,hermes,judges,kernels,meta-harness"]
          envFrom: [{secretRef: {name: dispatch}}]
          resources: {requests: {cpu: 500m, memory: 1Gi}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: dispatch-pipelines}
spec:
  selector: {matchLabels: {app: dispatch-pipelines}}
  template:
    metadata: {labels: {app: dispatch-pipelines}}
    spec:
      # Scaling down lets an agent finish for ten minutes before its card is handed back.
      terminationGracePeriodSeconds: 615
      containers:
        - name: node
          image: dispatch:0.1.0
          args: [worker, --queues=pipelines, --concurrency=32, --grace-seconds=600]
          envFrom: [{secretRef: {name: dispatch}}]
          resources: {requests: {cpu: "1", memory: 2Gi}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: dispatch-board}
spec:
  selector: {matchLabels: {app: dispatch-board}}
  template:
    metadata: {labels: {app: dispatch-board}}
    spec:
      containers:
        - name: board
          image: dispatch:0.1.0
          args: [board, --host=0.0.0.0]
          envFrom: [{secretRef: {name: dispatch}}]
          readinessProbe: {httpGet: {path: /healthz, port: 8770}}
---
apiVersion: v1
kind: Service
metadata: {name: dispatch-board}
spec:
  selector: {app: dispatch-board}
  ports: [{port: 8770}]
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata: {name: dispatch-board}
spec:
  secretTargetRef: [{parameter: token, name: dispatch, key: DISPATCH_BOARD_TOKEN}]
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: dispatch-pipelines}
spec:
  scaleTargetRef: {name: dispatch-pipelines}
  minReplicaCount: 0
  maxReplicaCount: 10
  pollingInterval: 10
  triggers:
    # Not the length of the Redis list, which holds only a few wake-ups however deep the queue is.
    - type: metrics-api
      authenticationRef: {name: dispatch-board}
      metadata:
        # KEDA asks from its own namespace. Put yours in place of "default".
        url: http://dispatch-board.default.svc:8770/api/queues/pipelines
        valueLocation: backlog
        # One node for every 32 cards that are ready or running.
        targetValue: "32"
        authMode: bearer
