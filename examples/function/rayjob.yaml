# Runs job.py on Kubernetes. It fits the RayJob schema of KubeRay 1.7.0, and has not been run.
# The image needs Ray, tune_resume and this folder as /app. Every pod needs access to the bucket.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: descent
spec:
  entrypoint: python /app/job.py s3://my-bucket/results
  backoffLimit: 5 # each retry gets a new cluster, and resumes there
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    headGroupSpec:
      rayStartParams:
        num-cpus: "0" # keeps trials off the driver's node
      template:
        spec:
          containers:
            - name: ray-head
              image: my-image:1
              resources:
                limits: { cpu: "2", memory: 8Gi }
    workerGroupSpecs:
      - groupName: trials
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: ray-worker
                image: my-image:1
                resources:
                  limits: { cpu: "1", memory: 4Gi }
