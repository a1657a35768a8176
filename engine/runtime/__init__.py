"""The exported model on onnxruntime."""
