// Records PyTorch's operators and record_function ranges, through a RecordFunction callback. Unlike its profiler,
// that reaches every thread, and leaves the profiler free for the program.
#include <ATen/SequenceNumber.h>
#include <ATen/record_function.h>
#include <torch/csrc/distributed/c10d/ParamCommsUtils.hpp>

#include <cstring>
#include <unordered_map>

#include "host.h"

namespace {

// An operator that calls no CUDA is kept only if backward may point to it, or if it takes this long.
constexpr int64_t LONG_OPERATOR_NS = 100000;
constexpr size_t MAX_LIST = 16, MAX_INPUTS = 32, MAX_KNOWN_INPUTS = 1 << 16;
constexpr char EVALUATE[] = "autograd::engine::evaluate_function";

// Inputs are valid only as an operator starts, and most operators are not kept. So they are noted as words, each a
// tag and what follows it, and made text later.
enum Tag : int64_t { OTHER, TENSOR, TENSOR_LIST, INTEGER, BOOLEAN, NUMBER, INTEGERS, BOOLEANS };
using Words = c10::SmallVector<int64_t, 48>;

struct Call : at::ObserverContext {
    int64_t start, thread, calls_before;
    bool is_traced = false;  // by torch.compile, on tensors that hold no data
    Words inputs;
};

bool keeps_all;
at::CallbackHandle handle;
thread_local int64_t last_backward_node;

int64_t text_of(const std::string &text) { return ks_text(text.data(), text.size(), UTF_8); }
int64_t text_of(const char *text) { return ks_text(text, std::strlen(text), UTF_8); }

void note_tensor(Call &call, const at::TensorBase &tensor) {
    if (!tensor.defined()) return call.inputs.push_back(OTHER);
    call.is_traced |= tensor.is_meta() || tensor.unsafeGetTensorImpl()->has_symbolic_sizes_strides();
    // The sizes of these could raise, or call into Python.
    if (call.is_traced || tensor.unsafeGetTensorImpl()->is_python_dispatch() || tensor.is_nested() || tensor.layout() != c10::kStrided)
        return call.inputs.push_back(OTHER);
    call.inputs.append({TENSOR, int64_t(tensor.scalar_type()), tensor.dim()});
    call.inputs.append(tensor.sizes().begin(), tensor.sizes().end());
    call.inputs.append(tensor.strides().begin(), tensor.strides().end());
}

void note_input(Call &call, const c10::IValue &input) {
    Words &words = call.inputs;
    if (input.isTensor()) return note_tensor(call, input.toTensor());
    if (input.isInt()) return words.append({INTEGER, input.toInt()});
    if (input.isBool()) return words.append({BOOLEAN, input.toBool()});
    // Its value is left out, since a learning rate or the like would make each step's inputs new.
    if (input.isDouble()) return words.push_back(NUMBER);
    if (input.isList() && !input.toListRef().empty()) {
        auto items = input.toListRef();
        if (items[0].isTensor()) return words.push_back(TENSOR_LIST);
        auto is_plain = [](const c10::IValue &item) { return item.isInt() || item.isBool(); };
        if (items.size() <= MAX_LIST && std::all_of(items.begin(), items.end(), is_plain)) {
            words.append({items[0].isBool() ? BOOLEANS : INTEGERS, int64_t(items.size())});
            for (const auto &item : items) words.push_back(item.isBool() ? item.toBool() : item.toInt());
            return;
        }
    }
    words.push_back(OTHER);
}

std::string list_of(const int64_t *&word, int64_t count, const char *separator, bool is_boolean = false) {
    std::string text;
    for (int64_t i = 0; i < count; i++, word++)
        text += (i ? separator : "") + (is_boolean ? *word ? "True" : "False" : std::to_string(*word));
    return text;
}

// Four JSON lists with tabs between them: shapes, strides, types and scalars, as PyTorch's profiler writes them.
std::string describe(const Words &words) {
    std::string shapes, strides, types, scalars;
    for (const int64_t *word = words.begin(); word < words.end();) {
        std::string comma = word == words.begin() ? "" : ",", shape, stride, type, scalar;
        switch (int64_t tag = *word++) {
        case TENSOR: {
            type = std::string(c10::scalarTypeToTypeMeta(c10::ScalarType(*word++)).name());
            int64_t rank = *word++;
            shape = list_of(word, rank, ",");
            stride = list_of(word, rank, ",");
            break;
        }
        case TENSOR_LIST: type = "TensorList"; break;
        case NUMBER: type = "Scalar"; break;
        case INTEGER:
        case BOOLEAN: type = "Scalar", scalar = list_of(word, 1, "", tag == BOOLEAN); break;
        case INTEGERS:
        case BOOLEANS: {
            int64_t count = *word++;
            type = "ScalarList", scalar = "[" + list_of(word, count, ", ", tag == BOOLEANS) + "]";
        }
        }
        shapes += comma + "[" + shape + "]", strides += comma + "[" + stride + "]";
        types += comma + '"' + type + '"', scalars += comma + '"' + scalar + '"';
    }
    return "[" + shapes + "]\t[" + strides + "]\t[" + types + "]\t[" + scalars + "]";
}

int64_t text_of(const Words &words) {
    // Never destroyed, since operators may still run while a thread or the process ends.
    thread_local auto &known = *new std::unordered_map<size_t, int64_t>;
    if (known.size() > MAX_KNOWN_INPUTS) known.clear();
    int64_t &text = known[std::hash<std::string_view>()({(const char *)words.data(), words.size() * sizeof(int64_t)})];
    return text ? text : text = text_of(describe(words));
}

// Sequence numbers count within the thread that ran forward.
int64_t node_id(uint64_t thread, int64_t sequence) { return sequence < 0 ? 0 : int64_t(thread << 40) + sequence + 1; }

int64_t autograd_node(const at::RecordFunction &function) {
    // This wraps a backward operator, and sums and accumulates its results.
    if (!std::strncmp(function.name(), EVALUATE, sizeof EVALUATE - 1)) return last_backward_node;
    if (function.scope() == at::RecordScope::BACKWARD_FUNCTION)
        return last_backward_node = -node_id(function.forwardThreadId(), function.seqNr());
    bool made_one = int64_t(at::sequence_number::peek()) > function.seqNr();
    return made_one ? node_id(function.threadId(), function.seqNr()) : 0;
}

void write_collective(const Call &call, int64_t end) {
    auto *info = static_cast<torch::ParamCommsDebugInfo *>(c10::ThreadLocalDebugInfo::get(c10::DebugInfoKind::PARAM_COMMS_INFO));
    if (!info) return;
    int64_t bytes = std::max(info->getInMessageNelems(), info->getOutMessageNelems()) * c10::elementSize(info->getDType());
    host_event event{COLLECTIVE, text_of(info->getCollectiveName()), call.thread, call.start, end, UNKNOWN_STACK, bytes, info->getWorldSize()};
    ks_write_event(&event);
}

bool is_range(const at::RecordFunction &function) { return function.scope() == at::RecordScope::USER_SCOPE; }

std::unique_ptr<at::ObserverContext> begin(const at::RecordFunction &function) {
    if (ks_has_finished()) return at::disableCallback(handle), nullptr;
    if (!ks_has_spool() && !is_range(function)) return nullptr;
    auto call = std::make_unique<Call>();
    call->start = ks_now(), call->thread = ks_thread(), call->calls_before = ks_call_count();
    if (!is_range(function)) {
        for (const auto &input : function.inputs().slice(0, std::min(function.inputs().size(), MAX_INPUTS))) note_input(*call, input);
    } else if (ks_has_spool() && ks_in_window(call->start)) {
        host_event sample{STACK_SAMPLE, 0, call->thread, call->start, call->start, ks_stack(), 0, 0};
        ks_write_event(&sample);
    }
    return call;
}

void end(const at::RecordFunction &function, at::ObserverContext *context) {
    if (!context || !ks_has_spool()) return;
    const Call &call = *static_cast<Call *>(context);
    // A collective's range ends on another thread.
    bool is_own_thread = call.thread == ks_thread(), has_called = is_own_thread && ks_call_count() > call.calls_before;
    host_event event{OPERATOR, 0, call.thread, call.start, ks_now(), UNKNOWN_STACK, 0, 0};
    bool in_window = ks_in_window(event.start) || ks_in_window(event.end);
    if (is_range(function)) {
        if (!in_window) return;
        event.kind = RANGE;
    } else {
        event.first = autograd_node(function);
        bool matters = keeps_all || event.first > 0 || event.end - event.start > LONG_OPERATOR_NS;
        if (!has_called && !(in_window && matters && !call.is_traced)) return;
        if (!call.inputs.empty()) event.second = text_of(call.inputs);
        if (at::kParamCommsCallName == function.name()) write_collective(call, event.end);
    }
    event.name = text_of(function.name());
    if (is_own_thread) event.stack = ks_stack();
    ks_write_event(&event);
}

}  // namespace

// Without CUPTI, nothing says which operators called the GPU, so all are kept.
extern "C" void start_operators(int without_cupti) {
    using Scope = at::RecordScope;
    keeps_all = without_cupti;
    handle = at::addGlobalCallback(at::RecordFunctionCallback(begin, end).needsInputs(true).scopes(
        {Scope::FUNCTION, Scope::BACKWARD_FUNCTION, Scope::TORCHSCRIPT_FUNCTION, Scope::USER_SCOPE}));
}
