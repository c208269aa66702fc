// Works on protobuf's wire format, since parsing would copy the weights of every model, with notes or not.
#include "onnx/notes.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>
#include <onnx-ml.pb.h>

#include <climits>
#include <optional>
#include <vector>

namespace tenon::onnx {
namespace {

enum class WirePart : uint8_t { kModel, kGraph, kFunction, kNode, kAttribute, kValue, kTensor, kNote };

struct WireField {
  WirePart owner;
  int number;
  WirePart part;
};

/// Nothing for a field that holds no note at any depth.
std::optional<WirePart> part_in_field(WirePart owner, int number) {
  using enum WirePart;
  using namespace ::onnx;
  constexpr WireField kFields[] = {{kModel, ModelProto::kGraphFieldNumber, kGraph},
                                   {kModel, ModelProto::kFunctionsFieldNumber, kFunction},
                                   {kGraph, GraphProto::kNodeFieldNumber, kNode},
                                   {kGraph, GraphProto::kInitializerFieldNumber, kTensor},
                                   {kGraph, GraphProto::kInputFieldNumber, kValue},
                                   {kGraph, GraphProto::kOutputFieldNumber, kValue},
                                   {kGraph, GraphProto::kValueInfoFieldNumber, kValue},
                                   {kGraph, GraphProto::kDocStringFieldNumber, kNote},
                                   {kGraph, GraphProto::kMetadataPropsFieldNumber, kNote},
                                   {kFunction, FunctionProto::kNodeFieldNumber, kNode},
                                   {kFunction, FunctionProto::kAttributeProtoFieldNumber, kAttribute},
                                   {kFunction, FunctionProto::kValueInfoFieldNumber, kValue},
                                   {kFunction, FunctionProto::kDocStringFieldNumber, kNote},
                                   {kFunction, FunctionProto::kMetadataPropsFieldNumber, kNote},
                                   {kNode, NodeProto::kAttributeFieldNumber, kAttribute},
                                   {kNode, NodeProto::kDocStringFieldNumber, kNote},
                                   {kNode, NodeProto::kMetadataPropsFieldNumber, kNote},
                                   {kAttribute, AttributeProto::kTFieldNumber, kTensor},
                                   {kAttribute, AttributeProto::kGFieldNumber, kGraph},
                                   {kAttribute, AttributeProto::kDocStringFieldNumber, kNote},
                                   {kValue, ValueInfoProto::kDocStringFieldNumber, kNote},
                                   {kValue, ValueInfoProto::kMetadataPropsFieldNumber, kNote},
                                   {kTensor, TensorProto::kDocStringFieldNumber, kNote},
                                   {kTensor, TensorProto::kMetadataPropsFieldNumber, kNote}};
  for (const WireField& field : kFields)
    if (field.owner == owner && field.number == number) return field.part;
  return std::nullopt;
}

/// The bytes `old` of the model give way to `text`.
struct WireEdit {
  std::string_view old;
  std::string text;
};

/// Adds the edits within `message`, in order, and gives how much shorter they make it. Nothing if it is damaged.
std::optional<size_t> add_note_edits(std::string_view message, WirePart owner, std::vector<WireEdit>& edits,
                                     int depth) {
  using google::protobuf::internal::WireFormatLite;
  using google::protobuf::io::CodedInputStream;
  using google::protobuf::io::CodedOutputStream;
  if (depth > CodedInputStream::GetDefaultRecursionLimit()) return std::nullopt;
  CodedInputStream in(reinterpret_cast<const uint8_t*>(message.data()), static_cast<int>(message.size()));
  const auto here = [&] { return static_cast<size_t>(in.CurrentPosition()); };
  size_t saved = 0;
  while (here() < message.size()) {
    const size_t start = here();
    const uint32_t tag = in.ReadTag();
    const std::optional<WirePart> part = part_in_field(owner, WireFormatLite::GetTagFieldNumber(tag));
    if (!part || WireFormatLite::GetTagWireType(tag) != WireFormatLite::WIRETYPE_LENGTH_DELIMITED) {
      if (!WireFormatLite::SkipField(&in, tag)) return std::nullopt;
      continue;
    }
    const size_t length_start = here();
    int length = 0;
    if (!in.ReadVarintSizeAsInt(&length) || !in.Skip(length)) return std::nullopt;
    if (part == WirePart::kNote) {
      edits.push_back({message.substr(start, here() - start), ""});
      saved += here() - start;
      continue;
    }
    const size_t body_start = here() - length, place = edits.size();
    const std::optional<size_t> within = add_note_edits(message.substr(body_start, length), *part, edits, depth + 1);
    if (!within) return std::nullopt;
    if (*within == 0) continue;
    const auto shorter = static_cast<uint32_t>(length - *within);
    WireEdit edit = {message.substr(length_start, body_start - length_start),
                     std::string(CodedOutputStream::VarintSize32(shorter), '\0')};
    CodedOutputStream::WriteVarint32ToArray(shorter, reinterpret_cast<uint8_t*>(edit.text.data()));
    saved += *within + edit.old.size() - edit.text.size();
    edits.insert(edits.begin() + static_cast<ptrdiff_t>(place), std::move(edit));
  }
  return saved;
}

}  // namespace

SourceModel without_notes(SourceModel model) {
  const std::string_view whole = model.onnx.text();
  std::vector<WireEdit> edits;
  const size_t saved = whole.size() > INT_MAX ? 0 : add_note_edits(whole, WirePart::kModel, edits, 0).value_or(0);
  if (saved == 0) return model;
  std::string kept;
  kept.reserve(whole.size() - saved);
  size_t done = 0;
  for (const WireEdit& edit : edits) {
    const size_t start = edit.old.data() - whole.data();
    kept.append(whole.substr(done, start - done)).append(edit.text);
    done = start + edit.old.size();
  }
  kept.append(whole.substr(done));
  model.onnx = Bytes::own(std::move(kept));
  return model;
}

}  // namespace tenon::onnx
