apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: doubledip
resources:
  - settings.yaml
  - network.yaml
  - postgres.yaml
  - mlflow.yaml
  - raycluster.yaml
images:
  - name: doubledip
    newName: registry.example.com/doubledip  # Edit: where you pushed the image.
