# A worker for a Centauri channel, scaled from zero. Messages cannot be claimed, so a second replica
# would need "acceptDuplicates: true". The Secret "centauri" holds the private RSA key as PEM.
apiVersion: procx.dev/v1alpha1
kind: ProcX
metadata:
  name: centauri-jobs
spec:
  image: busybox:1.37
  command: [sh, -c, 'echo "the payload is: $PROCX_PAYLOAD"']
  source:
    centauri:
      peerUrl: http://centauri:5666
      channel: jobs
      key: {secretKeyRef: {name: centauri, key: private.key}}
  concurrency: 4
  scaling:
    minReplicas: 0
    maxReplicas: 1
