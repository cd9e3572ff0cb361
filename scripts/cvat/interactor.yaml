# A Nuclio function for CVAT. Its handler is MONAI Label's own plugins/cvat/interactor.py. See docs/label.md.
metadata:
  name: paan-interactor
  namespace: cvat
  annotations:
    name: PAAN clicks
    type: interactor
    version: '2'
    spec: ''
    min_pos_points: '0'
    min_neg_points: '0'
    startswith_box_optional: 'true'
    help_message: Click on a polyp or drag a box around it, and right-click on what is not polyp

spec:
  description: Outlines one polyp from clicks and a box. For research only.
  runtime: python:3.10
  handler: interactor:handler
  eventTimeout: 120s
  env:
    - {name: MONAI_LABEL_SERVER, value: "http://127.0.0.1:8000"}
    - {name: MONAI_LABEL_MODEL, value: paan_clicks}
  build:
    image: cvat.paan.interactor
    baseImage: python:3.10-slim
    commands:
      - pip install numpy pillow requests
      - pip install --no-deps monailabel==0.8.5
  triggers:
    http:
      kind: http
      maxWorkers: 1
      # On the host's network no port is mapped, so the function listens on the one that CVAT is told.
      url: ":8072"
      attributes: {port: 8072, maxRequestBodySize: 134217728}
  platform:
    attributes:
      network: host  # the server listens on the host's loopback alone
      mountMode: volume
      restartPolicy: {name: unless-stopped}
