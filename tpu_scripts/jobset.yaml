# The trainer on a v5e slice of 16 chips in GKE: see docs/guides/gke.md. Replace IMAGE, BUCKET and
# the paths. For another slice, change both node selectors, and the number of hosts in `parallelism`
# and `completions`.
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: jaxdet
  annotations:
    alpha.jobset.sigs.k8s.io/exclusive-topology: cloud.google.com/gke-nodepool
spec:
  failurePolicy:
    maxRestarts: 100
    rules:
      - name: crash
        action: FailJobSet
        onJobFailureReasons: [PodFailurePolicy]
  replicatedJobs:
    - name: slice
      replicas: 1
      template:
        spec:
          completionMode: Indexed
          parallelism: 4
          completions: 4
          backoffLimit: 0 # One lost worker restarts all of them.
          podFailurePolicy:
            rules:
              # A worker that Kubernetes took away, whatever its status.
              - action: Count
                onPodConditions:
                  - {type: DisruptionTarget, status: "True"}
              # Its peers stop with it, with the status of SIGTERM. Any other is a crash.
              - action: FailJob
                onExitCodes: {containerName: trainer, operator: NotIn, values: [143]}
          template:
            spec:
              restartPolicy: Never
              serviceAccountName: jaxdet # Must be able to read and write the bucket.
              terminationGracePeriodSeconds: 120
              nodeSelector:
                cloud.google.com/gke-tpu-accelerator: tpu-v5-lite-podslice
                cloud.google.com/gke-tpu-topology: 4x4
              containers:
                - name: trainer
                  image: IMAGE
                  command: [python, examples/train.py]
                  args:
                    - configs/ssd_300.yaml
                    - --distributed
                    - --workdir=gs://BUCKET/runs/ssd
                    - --input=gs://BUCKET/coco/train-*
                    - --eval-input=gs://BUCKET/coco/val-*
                    - --label-map=gs://BUCKET/coco/labels.pbtxt
                  env:
                    - {name: JAXDET_INPUT_CACHE, value: "gs://BUCKET/jaxdet_input_cache"}
                    - {name: PYTHONUNBUFFERED, value: "1"}
                  ports:
                    - containerPort: 8471 # The TPU runtime.
                    - containerPort: 8482 # JAX's coordinator.
                  resources:
                    limits:
                      google.com/tpu: 4
