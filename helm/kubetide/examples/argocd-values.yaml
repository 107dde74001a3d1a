# For Argo CD, and anything else that runs `helm template`. There Helm cannot look up the
# certificate that it made last time, so each render would have a new one.
# With these values, every render is the same.
image:
  # Made up: name the image that you pushed.
  repository: registry.example.com/kubetide

tls:
  certManager:
    enabled: true
  # Without cert-manager, remove the two lines above and name a Secret of your own:
  # existingSecret: kubetide-tls
