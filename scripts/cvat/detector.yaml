# A Nuclio function for CVAT. Its handler is MONAI Label's own plugins/cvat/detector.py. See docs/label.md.
metadata:
  name: paan-detector
  namespace: cvat
  annotations:
    name: PAAN polyps
    type: detector
    spec: '[{"id": 1, "name": "polyp", "type": "polygon"}]'

spec:
  description: Outlines the polyps in a colonoscopy frame. For research only.
  runtime: python:3.10
  handler: detector:handler
  eventTimeout: 120s
  env:
    - {name: MONAI_LABEL_SERVER, value: "http://127.0.0.1:8000"}
    - {name: MONAI_LABEL_MODEL, value: paan}
  build:
    image: cvat.paan.detector
    baseImage: python:3.10-slim
    commands:
      - pip install numpy pillow requests
      - pip install --no-deps monailabel==0.8.5
  triggers:
    http:
      kind: http
      maxWorkers: 1
      # On the host's network no port is mapped, so the function listens on the one that CVAT is told.
      url: ":8071"
      attributes: {port: 8071, maxRequestBodySize: 134217728}
  platform:
    attributes:
      network: host  # the server listens on the host's loopback alone
      mountMode: volume
      restartPolicy: {name: unless-stopped}
