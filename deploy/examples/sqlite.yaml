# A worker for a queue in an SQLite file on the volume claim "jobs". Other processes on the same node
# can send to the file.
apiVersion: procx.dev/v1alpha1
kind: ProcX
metadata:
  name: sqlite-jobs
spec:
  image: busybox:1.37
  command: [sh, -c, 'echo "the payload is: $PROCX_PAYLOAD"']
  source:
    sqlite:
      path: /data/jobs.db
      queue: emails
  concurrency: 4
  podTemplate:
    spec:
      containers:
        - name: worker
          volumeMounts: [{name: data, mountPath: /data}]
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: jobs}
