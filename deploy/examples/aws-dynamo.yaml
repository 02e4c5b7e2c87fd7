# Workers for items of a DynamoDB table, scaled from zero. The claims table lets them share the items.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: aws-dynamo-jobs
  annotations:
    eks.amazonaws.com/role-arn: arn:aws:iam::123456789012:role/aws-dynamo-jobs
---
apiVersion: procx.dev/v1alpha1
kind: ProcX
metadata:
  name: aws-dynamo-jobs
spec:
  image: busybox:1.37
  command: [sh, -c, 'echo "the payload is: $PROCX_PAYLOAD"']
  serviceAccountName: aws-dynamo-jobs
  source:
    awsDynamo:
      region: us-east-1
      retrieveQuery: SELECT id, job FROM jobs WHERE status = 'pending'
      keyPath: id.S
      dataPath: job.S
      clearQuery: DELETE FROM jobs WHERE id = '{{key}}'
      claimsTable: jobs-claims
  concurrency: 4
  scaling:
    minReplicas: 0
    maxReplicas: 20
