"""What Label's Slicer panel does with a frame and its mask, by Slicer's own code from PyPI's slicer-core.

Each three arguments are a frame, the server's mask for it, and where to save the label that Slicer would submit.
"""

import sys

import slicer
import vtk

logic = slicer.vtkSlicerSegmentationsModuleLogic()
logic.SetMRMLScene(slicer.vtkMRMLScene())  # which registers the kinds of segment
for frame, mask, label in zip(*[iter(sys.argv[1:])] * 3, strict=True):
    scene, volumes = slicer.vtkMRMLScene(), slicer.vtkSlicerVolumesLogic()
    volumes.SetMRMLScene(scene)
    volume = volumes.AddArchetypeVolume(frame, "frame", 0)  # as loadVolume does: neighbours may join as slices
    assert volume.GetImageData().GetDimensions()[2] == 1
    segments = scene.AddNewNodeByClass("vtkMRMLSegmentationNode")
    segments.SetReferenceImageGeometryParameterFromVolumeNode(volume)
    segments.GetSegmentation().AddEmptySegment("polyp", "polyp")
    names = vtk.vtkStringArray()
    names.InsertNextValue("polyp")
    logic.ImportLabelmapToSegmentationNode(volumes.AddArchetypeVolume(mask, "mask", 1), segments, names)
    exported = scene.AddNewNodeByClass("vtkMRMLLabelMapVolumeNode")
    assert logic.ExportSegmentsToLabelmapNode(segments, names, exported, volume)
    assert volumes.SaveArchetypeVolume(label, exported)
