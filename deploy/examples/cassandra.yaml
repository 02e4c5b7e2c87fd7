# A worker for rows of a Cassandra table, scaled from zero. Rows cannot be claimed, so a second
# replica would need "acceptDuplicates: true".
apiVersion: procx.dev/v1alpha1
kind: ProcX
metadata:
  name: cassandra-jobs
spec:
  image: busybox:1.37
  command: [sh, -c, 'echo "the payload is: $PROCX_PAYLOAD"']
  source:
    cassandra:
      hosts: cassandra
      keyspace: app
      user: app
      password: {secretKeyRef: {name: cassandra, key: password}}
      queryKey: true
      retrieveQuery: SELECT id, work FROM jobs
      clearQuery: DELETE FROM jobs WHERE id = ?
      clearParams: ["{{key}}"]
  concurrency: 4
  scaling:
    minReplicas: 0
    maxReplicas: 1
