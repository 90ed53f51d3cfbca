# One sweep on Kubernetes, with KubeRay 1.6 or newer: a CPU head, and 8-GPU workers while needed.
# Set the image (built from launch/Dockerfile) and the bucket, then:
#
#   kubectl apply -f launch/rayjob.yaml
#   kubectl logs -f job/scaler
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: scaler
spec:
  # The pods' disks go with them, so the mirror is where the results are.
  entrypoint: >-
    scaler +sweep=inception cluster=ray cluster.wait_s=1800
    out=/results/inception mirror=s3://CHANGE-ME/inception
  # KubeRay would build a new cluster after any exit status but 0, and one failed sample gives 1.
  # If the head is lost, delete the job and apply it again: it resumes from the mirror.
  backoffLimit: 0
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token  # KubeRay makes a Secret and hands it to every Ray container
    enableInTreeAutoscaling: true
    autoscalerOptions:
      idleTimeoutSeconds: 300
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams:
        disable-usage-stats: "true"
      template:
        spec:
          # Only the head writes to the bucket. Give it an account that may:
          # serviceAccountName: scaler
          containers:
            - name: head
              image: &image CHANGE-ME/scaler:latest
              env:
                # The image asks for every GPU, which the head would get if its node had any.
                - {name: NVIDIA_VISIBLE_DEVICES, value: void}
              resources:
                requests: {cpu: "2", memory: 8Gi}
                limits: {cpu: "2", memory: 8Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 2
        rayStartParams: {}
        template:
          spec:
            # For spot nodes, select and tolerate your provider's spot pool here.
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: worker
                image: *image
                # Nearly the whole node. Under the static CPU manager, equal requests and limits
                # give the pod cores of its own.
                resources:
                  requests: &node {cpu: "88", memory: 600Gi, nvidia.com/gpu: 8}
                  limits: *node
                volumeMounts:
                  - {name: shm, mountPath: /dev/shm}
            volumes:
              - name: shm
                emptyDir: {medium: Memory}
