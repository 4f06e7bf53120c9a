# Runs job.py on Kubernetes. It fits the RayJob schema of KubeRay 1.7.0, and has not been run there.
# The image needs Ray, tune_resume and this folder as /app. Every pod needs access to the bucket.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: descent
spec:
  entrypoint: tune-resume run /app/job.py s3://my-bucket/results
  backoffLimit: 5 # each retry gets a new cluster, and resumes there
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    headGroupSpec:
      rayStartParams:
        num-cpus: "0" # keeps trials off the driver's node
      template:
        spec:
          terminationGracePeriodSeconds: 45
          containers:
            - name: ray-head
              image: my-image:1
              resources:
                limits: { cpu: "2", memory: 8Gi }
              # Kubernetes signals only `ray start`, which would end Ray under the driver. This runs first.
              # After `ray job stop` the job would count as complete, and not be retried.
              lifecycle:
                preStop:
                  exec:
                    command:
                      - python
                      - -c
                      - |
                        import psutil
                        from ray.job_submission import JobSubmissionClient

                        drivers = [
                            psutil.Process(int(job.driver_info.pid))
                            for job in JobSubmissionClient().list_jobs()
                            if job.submission_id and job.status == "RUNNING" and job.driver_info
                        ]
                        for driver in drivers:
                            driver.terminate()
                        psutil.wait_procs(drivers)
    workerGroupSpecs:
      - groupName: trials
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        rayStartParams: {}
        template:
          spec:
            terminationGracePeriodSeconds: 45
            containers:
              - name: ray-worker
                image: my-image:1
                resources:
                  limits: { cpu: "1", memory: 4Gi }
                # When the whole cluster is deleted, the trials must live until they have saved.
                lifecycle:
                  preStop:
                    exec:
                      command: [sleep, "30"]
