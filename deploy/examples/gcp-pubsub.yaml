# Workers for a Pub/Sub subscription. They reach it as the Google service account behind their
# Kubernetes one (Workload Identity).
apiVersion: v1
kind: ServiceAccount
metadata:
  name: pubsub-jobs
  annotations:
    iam.gke.io/gcp-service-account: pubsub-jobs@my-project.iam.gserviceaccount.com
---
apiVersion: procx.dev/v1alpha1
kind: ProcX
metadata:
  name: pubsub-jobs
spec:
  image: busybox:1.37
  command: [sh, -c, 'echo "the payload is: $PROCX_PAYLOAD"']
  serviceAccountName: pubsub-jobs
  source:
    gcpPubsub:
      projectId: my-project
      subscription: jobs
  deadLetter:
    gcpPubsub:
      projectId: my-project
      topic: jobs-dead
  concurrency: 4
  timeout: 10m
  replicas: 2
