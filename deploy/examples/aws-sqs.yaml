# Workers for an SQS queue, scaled from zero. The workers and their watcher reach SQS as the IAM role
# of the service account (IRSA or EKS Pod Identity).
apiVersion: v1
kind: ServiceAccount
metadata:
  name: sqs-jobs
  annotations:
    eks.amazonaws.com/role-arn: arn:aws:iam::123456789012:role/sqs-jobs
---
apiVersion: procx.dev/v1alpha1
kind: ProcX
metadata:
  name: sqs-jobs
spec:
  image: busybox:1.37
  command: [sh, -c, 'echo "the payload is: $PROCX_PAYLOAD"']
  serviceAccountName: sqs-jobs
  source:
    awsSqs:
      queueUrl: https://sqs.us-east-1.amazonaws.com/123456789012/jobs
  deadLetter:
    awsSqs:
      queueUrl: https://sqs.us-east-1.amazonaws.com/123456789012/jobs-dead
  concurrency: 4
  timeout: 10m
  scaling:
    minReplicas: 0
    maxReplicas: 20
