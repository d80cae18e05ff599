# The trainer on a v5e slice of 16 chips in GKE. Replace IMAGE, BUCKET, SERVICE_ACCOUNT and the
# paths. For another slice, change both node selectors, and the number of hosts in `parallelism`
# and `completions`.
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: jaxdet
  annotations:
    alpha.jobset.sigs.k8s.io/exclusive-topology: cloud.google.com/gke-nodepool
spec:
  failurePolicy:
    maxRestarts: 10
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
              - action: Count
                onPodConditions:
                  - type: DisruptionTarget
              # Any status but that of SIGTERM is a crash.
              - action: FailJob
                onExitCodes: {containerName: trainer, operator: NotIn, values: [143]}
          template:
            metadata:
              annotations:
                gke-gcsfuse/volumes: "true"
            spec:
              restartPolicy: Never
              serviceAccountName: SERVICE_ACCOUNT # Must be able to read and write the bucket.
              terminationGracePeriodSeconds: 120
              nodeSelector:
                cloud.google.com/gke-tpu-accelerator: tpu-v5-lite-podslice
                cloud.google.com/gke-tpu-topology: 4x4
                # cloud.google.com/gke-spot: "true"
              containers:
                - name: trainer
                  image: IMAGE
                  command: [python, examples/train.py]
                  args:
                    - configs/ssd_300.yaml
                    - --distributed
                    - --workdir=/mnt/bucket/runs/ssd
                    - --input=/mnt/bucket/coco/train-*
                    - --eval-input=/mnt/bucket/coco/val-*
                    - --label-map=/mnt/bucket/coco/labels.pbtxt
                  env:
                    - {name: JAXDET_INPUT_CACHE, value: /mnt/bucket/jaxdet_input_cache}
                    - {name: PYTHONUNBUFFERED, value: "1"}
                  ports:
                    - containerPort: 8471 # The TPU runtime.
                    - containerPort: 8482 # JAX's coordinator.
                  resources:
                    limits:
                      google.com/tpu: 4
                  volumeMounts:
                    - {name: bucket, mountPath: /mnt/bucket}
              volumes:
                - name: bucket
                  csi:
                    driver: gcsfuse.csi.storage.gke.io
                    volumeAttributes:
                      bucketName: BUCKET
                      mountOptions: implicit-dirs,metadata-cache:ttl-secs:60,metadata-cache:negative-ttl-secs:0,file-system:rename-dir-limit:100000
