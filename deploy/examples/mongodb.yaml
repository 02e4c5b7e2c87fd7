# Workers for documents of a MongoDB collection, scaled from zero.
# The Secret "mongodb" holds a URL such as mongodb://USER:PASSWORD@mongodb/app.
apiVersion: procx.dev/v1alpha1
kind: ProcX
metadata:
  name: mongodb-jobs
spec:
  image: busybox:1.37
  command: [sh, -c, 'echo "the payload is: $PROCX_PAYLOAD"']
  source:
    mongodb:
      url: {secretKeyRef: {name: mongodb, key: url}}
      collection: jobs
      retrieveQuery: '{"status": "pending"}'
      clearQuery: '{"delete": "jobs", "deletes": [{"q": {"_id": "{{key}}"}, "limit": 1}]}'
  concurrency: 4
  scaling:
    minReplicas: 0
    maxReplicas: 20
